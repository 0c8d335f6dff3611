"""What names, options and code say about the GPU. Options are in lower case, without dashes in front, joined by _."""

from gputop_lock.guard.programs import names

# Words in the name of a script, module, program or target.
TRAINING_WORDS = names("""
    train trainval trainer training pretrain pretraining retrain finetune finetuning finetuner sft dpo grpo ppo rlhf
    lora qlora dreambooth distill distillation
""")
MODEL_JOB_WORDS = TRAINING_WORDS | names("infer inference txt2img img2img")
JOB_WORDS = MODEL_JOB_WORDS | names("bench benchmark benchmarks")  # enough in a script's name, not in a program's
GPU_WORDS = names("""
    gpu gpus multigpu cuda cudnn cublas cufft cusparse cutlass nccl triton tensorrt trt cupy cudf ddp fsdp deepspeed
    vllm sglang torchrun megatron optix nvenc sgemm hgemm
""")
# These count only beside a sign of a model.
MODEL_USE_WORDS = names("""
    eval evaluate evaluation predict generate sample sampling embed serve server transcribe translate detect segment
    caption chat demo fit quantize validate val test score rerank upscale decode run
""")
MODEL_OPTIONS = names("""
    ckpt ckpt_path ckpt_dir checkpoint checkpoint_path weights model_name_or_path pretrained_model_name_or_path model_id
    max_new_tokens num_inference_steps lora_path adapter epochs max_epochs num_epochs
""")
MODEL_ENDINGS = (".pt", ".pth", ".ckpt", ".safetensors", ".engine")
MODEL_FAMILIES = ("llama", "qwen", "mistral", "mixtral", "gemma", "deepseek", "sdxl", "stable-diffusion", "whisper")
# A script with one of these in its name is about GPU work, or does its work without one.
CHORE_WORDS = names("""
    plot plots parse summarize summarise summary analyze analyse compare visualize visualise report aggregate collect
    split splits download fetch upload sync copy prepare prep preprocess make build compile install uninstall setup
    clean cleanup dedup dedupe filter count stats list show print inspect check lint format convert merge monitor watch
    status info query usage kill stop wait submit deploy env log logs results curves docs config configs manifest client
    update rename estimate configure exporter manager detector bindings jsonl
""")
# These take options such as --use_cuda to say what to build.
BUILD_WORDS = names("build compile install setup configure")
# A script whose name starts with one of these is known by its folder.
PLAIN_SCRIPTS = names("main run launch start")
CPU_WORDS = names("""
    cpu nogpu sklearn scikit logreg logistic regression svm forest bayes tfidf kmeans xgboost xgb lightgbm lgbm catboost
    logit tokenizer bpe sentencepiece spm fasttext json csv sql sqlite db regex http api disk io schema types
""")

# Options whose value names a device, by their last word: --device, --trainer.accelerator, --cycles-device.
DEVICE_OPTIONS = names("""
    device devices dev d accelerator backend backends platform platforms provider providers ep target hwaccel runtime
    method type engine map nb pme sf arch mode
""")
# The ones whose `cpu` moves the whole job, unlike --offload-device.
MAIN_DEVICE_OPTIONS = names("""
    device devices dev d accelerator backend platform provider providers ep device_type device_map cycles_device
    execution_provider dist_backend ddp_backend task_type nb
""")
GPU_VALUES = (
    "cuda",
    "gpu",
    "nccl",
    "optix",
    "tensorrt",
    "nvdec",
    "cuvid",
    "opencl",
    "vulkan",
    "vllm",
    "sglang",
    "cupy",
)
# A kind of GPU to rent is no GPU of this machine.
RENTED_GPU = r"(?:nvidia.)?(?:[abhvp]100|[bh]200|a10g?|l4|l40s?|t4)\b"
CPU_VALUES = names("cpu gloo cpuexecutionprovider tpu mps")
PARTS_OF_A_JOB = names("offload data dataset loader dataloader buffer replay storage cache")
GPU_SWITCHES = names("cuda gpu gpus use_cuda use_gpu with_cuda with_gpu enable_gpu enable_cuda usecublas multi_gpu")
CPU_SWITCHES = names("cpu use_cpu cpu_only only_cpu force_cpu no_cuda nocuda no_gpu nogpu disable_cuda disable_gpu")
OFF_VALUES = names("false no off none -1")
GPU_LAYER_OPTIONS = names("ngl n_gpu_layers gpu_layers gpulayers")
# Options of a script that make sense only on a GPU.
GPU_ONLY_OPTIONS = names("""
    fp16 bf16 fp8 tf32 amp half mixed_precision deepspeed deepspeed_config fsdp flash_attn load_4bit load_8bit
    flash_attention load_in_4bit load_in_8bit xformers lowvram medvram highvram gpu_memory_utilization do_train
    per_device_train_batch_size per_device_eval_batch_size gradient_checkpointing device_map cuda_graphs tensorrt
""")
GPU_ONLY_VALUES = {
    "dtype": names("half fp16 bf16 float16 bfloat16 fp8"),
    "precision": names("16 half fp16 bf16 16-mixed bf16-mixed 16-true bf16-true amp"),
    "strategy": names("ddp fsdp deepspeed"),
    "attn_implementation": names("flash_attention_2 flash_attention_3"),
}
MODE_OPTIONS = names("mode phase stage action")  # as in --mode train
VIDEO_ENGINES = ("nvenc", "nvdec", "cuvid", "_cuda", "_npp", "nvh264", "nvh265", "cuda=")

# Options that name GPUs, and options that count them.
ID_OPTIONS = names("""
    gpu gpu_id gpu_ids gpuid gpu_index gpu_idx gpu_device device device_id device_ids cuda_device cuda_devices
    hwaccel_device visible_devices
""")
COUNT_OPTIONS = names("""
    nproc_per_node num_gpus num_gpu n_gpus n_gpu ngpus ngpu gpus_per_node n_gpus_per_node num_processes num_shard
    num_devices gpus devices
""")
# These multiply.
PARALLEL_OPTIONS = names("""
    tensor_parallel_size tp tp_size pipeline_parallel_size pp pp_size data_parallel_size dp dp_size
""")

HELP_OPTIONS = names("-h --help -help --version -version --usage --dry-run --dry_run --dryrun --print_config")
# Options with which one program only looks something up.
QUERY_OPTIONS = {
    "pytest": names("--collect-only --co --fixtures --markers"),
    "ctest": names("-N --show-only"),
    "cargo": names("--no-run"),
    "make": names("-n --just-print"),
    "just": names("-n --list --show"),
    "ffmpeg": names("-encoders -decoders -codecs -hwaccels -filters"),
    "ncu": names("-i --import --list-sets --list-sections --list-metrics --query-metrics"),
    "nvprof": names("-i --import-profile --query-metrics"),
    "hashcat": names("-I --backend-info --show --left --identify --example-hashes"),
    "llama-cli": names("--list-devices"),
    "llama-server": names("--list-devices"),
    "command": names("-v -V"),
    "screen": names("-ls -r -X"),
}

CPU_VARIABLES = names("JAX_PLATFORMS JAX_PLATFORM_NAME DEVICE TORCH_DEVICE VLLM_TARGET_DEVICE")  # when set to cpu
# Set for one command, each says that it expects a GPU.
GPU_VARIABLE_STARTS = (
    *("CUDA_LAUNCH_BLOCKING", "PYTORCH_CUDA_ALLOC_CONF", "NCCL_", "XLA_PYTHON_CLIENT_", "TF_FORCE_GPU_ALLOW_GROWTH"),
    "CUBLAS_WORKSPACE_CONFIG",
)

# Calls in inline code that compute nothing.
QUERY_CALLS = names("""
    print println len str repr int dir help type range list join format round getattr hasattr dirname version devices
    local_devices device_count local_device_count default_backend is_available get_device_name show_config
    getDeviceCount getDeviceProperties runtimeGetVersion driverGetVersion versioninfo functional signature getsource
    getfile print_environment_info exit
""")

# For test runners: options whose value is left out, and words of tests that need no GPU.
EXCLUDING_OPTIONS = names("--ignore --ignore-glob --deselect --exclude --skip -E -LE --exclude-regex")
UNIT_TEST_WORDS = names("cpu no mock mocked fake stub config parser parse parsing args docs lint")

# Programs whose verb may come after a task or some settings, as in `yolo detect train`.
LATE_VERB = names("yolo ultralytics darknet")
