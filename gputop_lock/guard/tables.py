"""What the guard knows of programs, and of the words, options and variables that speak for or against GPU work.

Programs are in lower case, without their folder. Options are in lower case, without dashes in front, joined by _.
"""

VISIBLE = "CUDA_VISIBLE_DEVICES"
UNKNOWN_WORD = "${unknown}"  # stands in a shell line for what is known only when it runs


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _rows(text: str) -> dict[str, frozenset[str]]:
    """Reads rows of `name name: word word`."""
    rows = (row.partition(": ") for row in text.strip().splitlines())
    return {name: names(words) for keys, _, words in rows for name in keys.split()}


# Never a GPU job, whatever their arguments say.
HARMLESS = names("""
    : [ [[ alias bg break cd continue declare dirs disown echo exit export false fg hash help history jobs kill let
    local mapfile popd printf pushd pwd read readarray readonly return set shift shopt test true type typeset
    ulimit umask unalias unset wait deactivate module ml workon nvm
    ls ll cat tac head tail less more wc sort uniq cut tr paste join comm column nl fold fmt rev seq yes shuf split tee
    ts pv sponge cp mv rm rmdir mkdir ln touch chmod chown chgrp install stat file du df tree basename dirname realpath
    readlink mktemp dd sync truncate shred diff cmp patch sed perl awk gawk grep egrep fgrep zgrep rg ag ack locate jq
    yq bat xxd od hexdump strings base64 md5sum sha1sum sha256sum tar zip unzip gzip gunzip zcat pigz xz zstd bzip2 7z
    bc expr vi vim nvim nano emacs code cursor subl man info tldr which whereis whatis date sleep uname hostname id
    whoami who printenv clear tput envsubst logger mail notify-send open xdg-open crontab sqlite3 psql mysql redis-cli
    git gh glab hg svn git-lfs pre-commit curl wget aria2c rsync scp sftp rclone ping nc dig http grpcurl ab wrk hey
    pip pip3 pip-compile pip-sync apt apt-get apt-cache dpkg dpkg-query dnf yum rpm apk pacman zypper snap brew spack
    rustup virtualenv venv ensurepip twine build setuptools maturin huggingface-cli hf huggingface_hub kaggle modelscope
    ruff black isort flake8 pylint mypy pyright ty pyflakes pycodestyle autopep8 yapf bandit vulture shellcheck shfmt
    eslint prettier tsc clang-format clang-tidy cppcheck hadolint yamllint codespell cloc tokei ctags pydoc
    compileall py_compile json http.server zipfile tarfile site sysconfig ast dis tokenize pstats ipykernel
    sphinx-build mkdocs pandoc pdflatex latexmk doxygen jupytext nbstripout dot
    nvcc ptxas nvlink fatbinary cuobjdump nvdisasm nvprune cu++filt hipcc hipify-perl gcc g++ cc c++ clang clang++
    gfortran nvc nvc++ nvfortran mpicc mpicxx rustc javac ld ldd ldconfig nm objdump readelf patchelf strip cmake ninja
    meson configure pkg-config ccache ffprobe mediainfo h5dump
    nvidia-smi nvitop nvtop gpustat gpulock-tui nvidia-settings nvidia-ctk nvidia-container-cli nvidia-debugdump
    nvidia-bug-report.sh nvidia-persistenced nvidia-modprobe nvidia-cuda-mps-control dcgm-exporter nv-hostengine
    rocm-smi rocminfo amd-smi tegrastats jtop clinfo vulkaninfo glxinfo devicequery ds_report nsys-ui ncu-ui nvvp
    top htop btop glances ps pgrep pkill killall pidof pstree lsof fuser free uptime vmstat iostat lscpu lspci lsmod
    lshw modinfo modprobe rmmod dmesg journalctl systemctl service supervisorctl ss netstat nproc renice
    tensorboard mlflow aim netron snakeviz optuna-dashboard zipapp doctest pyinstaller pipdeptree pip-audit semgrep
    scons xmake autoreconf icpx icx ifx swig protoc conan vcpkg dkms update-alternatives usermod ubuntu-drivers
    eza exa dust ncdu sd delta difft trash restic borg s5cmd mc skopeo trivy crane duckdb cowsay figlet
    spm_train fasttext llama-quantize llama-gguf-split llama-tokenize fairseq-preprocess
""")

# Their work happens on another machine, or on GPUs that a scheduler hands out.
REMOTE = names("""
    ssh autossh sshpass mosh pdsh pssh parallel-ssh clush tsh ansible ansible-playbook fab kubectl oc helm argo
    kustomize sbatch srun salloc squeue sinfo scancel scontrol sacct qsub qrsh qstat bsub bjobs condor_submit oarsub
    gcloud gsutil aws az sky modal runpodctl vastai dstack runai beaker anyscale databricks det clearml-task flyctl fly
    terraform pulumi eksctl brev ngc mcli truss replicate flux nomad k9s kind minikube kueuectl runpod multipass vagrant
    limactl sacctmgr sstat sattach jsrun aprun doctl linode-cli azd sagemaker together baseten cerebrium beam coiled
""")

# Always a GPU job, unless told to use the CPU or asked for help.
GPU_PROGRAMS = names("""
    torchrun deepspeed ds horovodrun bpslaunch fleetrun composer torch.distributed.run torch.distributed.launch
    paddle.distributed.launch text-generation-launcher text-embeddings-router tritonserver lorax-launcher koboldcpp
    llama-server llama-cli llama-bench llama-batched-bench llama-perplexity llama-embedding llama-imatrix llama-run
    llama-mtmd-cli llama-speculative llama-finetune llamafile whisper-cli whisper-server sd-cli mistralrs-server trtexec
    trtllm-build trtllm-serve trtllm-bench trtllm-eval onnxruntime_perf_test infinity_emb xinference-local ncu
    nv-nsight-cu-cli nvprof compute-sanitizer cuda-memcheck cuda-gdb cutlass_profiler ckprofiler rocprof gpu_burn
    gpu-burn gpu-fryer nvbandwidth bandwidthtest p2pbandwidthlatencytest cuda_memtest memtest_vulkan clpeak
    all_reduce_perf all_gather_perf alltoall_perf broadcast_perf reduce_perf reduce_scatter_perf sendrecv_perf vectoradd
    matrixmul nbody glmark2 vkmark furmark lm_eval lm-eval lmms-eval lighteval opencompass whisper whisperx
    faster-whisper whisper-ctranslate2 insanely-fast-whisper demucs fairseq-generate fairseq-interactive
    fairseq-validate fairseq-eval-lm onmt_translate ns-render ns-eval ns-viewer instant-ngp invokeai-web marker_single
    nougat realesrgan-ncnn-vulkan nnunetv2_predict colabfold_batch run_alphafold.py esm-fold guppy_basecaller pbrun
    gnina hashcat ethminer t-rex accelerate-launch text-generation-server llama-swap nvencc dlprof nvbench hpl-nvidia
    gpu_stress babelstream simpleimagegen vllm-serve tabbyapi exllamav2 omegafold autodock_gpu aretomo motioncor2
    cryodrgn totalsegmentator
""")

# A GPU job with one of these verbs, and only then.
GPU_VERBS = _rows("""
    accelerate: launch test
    vllm sglang aphrodite: serve run bench run-batch launch_server
    ollama ramalama: run serve
    lms: load
    lmdeploy: serve chat lite
    openllm mlc_llm max llamactl: serve run start chat generate
    nsys: profile launch nvprof
    axolotl: train inference evaluate merge-lora
    llamafactory-cli lmf: train chat api eval webchat
    tune colossalai torchx: run
    fabric lightning: run fit
    trl swift: sft dpo grpo kto ppo rloo reward pt rlhf infer deploy eval chat vllm-serve
    litgpt: finetune finetune_lora finetune_full finetune_adapter pretrain generate chat serve evaluate
    xtuner mim oumi ludwig allennlp: train test chat infer evaluate experiment
    autotrain: llm dreambooth --config
    transformers transformers-cli: serve chat run
    yolo ultralytics darknet: train val predict track benchmark
    torchserve: --start
    comfy: launch
    cog: predict train serve
    dcgmi: diag
    boltz chai-lab: predict fold
    dorado bonito: basecaller duplex
    colmap: patch_match_stereo automatic_reconstructor feature_extractor exhaustive_matcher sequential_matcher
    polygraphy: run convert
    mteb: run
    torchtune: run
    local-ai: run
    wandb: agent
    nemo: llm
""")

# A GPU job only if an argument says so: what their names or scripts suggest doesn't count.
NEED_DEVICE_FLAG = names("""
    ffmpeg ffplay mpv handbrakecli gst-launch-1.0 blender gmx gmx_mpi lmp lmp_mpi john optimum-cli spacy melt namd2
    namd3 marian
""")

# Python packages that run on the GPU when started with -m, or imported and called.
GPU_PACKAGES = names("""
    cupy cupyx cudf cuml cugraph cuvs dask_cuda dask_cudf pycuda triton warp taichi tensorrt tensorrt_llm vllm sglang
    lmdeploy deepspeed flash_attn flashinfer xformers bitsandbytes unsloth exllamav2 exllamav3 transformer_engine apex
    jax flax llama_cpp axolotl llamafactory verl openrlhf torchtitan megatron fastchat lm_eval nemo
""")

# Run the command that follows their options. Listed are the options that take a value; numbers need no listing.
# A name with a + takes a verb first.
WRAPPERS = _rows("""
    nohup setsid nice chrt taskset unbuffer command builtin coproc eatmydata chronic prime-run optirun vglrun
    catchsegv ifne prlimit setarch caffeinate valgrind heaptrack gamemoderun proxychains proxychains4 with-proxy
    exec: -a
    sudo doas runuser: -u -g -h -p -C -D -R -T -U --user --group --chdir
    env: -u -C --unset --chdir
    time: -f -o --format --output
    timeout: -s -k --signal --kill-after
    ionice: -c -n --class
    stdbuf: -i -o -e
    numactl: -N -m -C -i -p --cpunodebind --membind --physcpubind --interleave --preferred
    xargs: -I -a -d -E --arg-file --delimiter
    xvfb-run: -s -f -e --server-args
    strace ltrace: -e -o -p -P -u -E
    gdb lldb: -ex -x -iex -o
    screen: -S -dmS -dmLS -Logfile -c -t
    systemd-run: -p -u -E --property --unit --setenv --slice --uid --working-directory --description
    mpirun mpiexec orterun: -H -x -f -host --host -hostfile --hostfile --bind-to --map-by -bind-to -map-by -wdir
    perf+stat perf+record: -e -o --event --output --call-graph
    py-spy+record py-spy+top memray+run scalene pyinstrument viztracer kernprof austin: -o -f -r --output --format
    cprofile torch.utils.bottleneck profile pdb ipdb debugpy trace: -o -s -c --listen
    coverage+run: --source --rcfile --include --omit --data-file
    uv+run uv+tool+run uvx pipx+run: --with --from --python -p --project --directory --extra --group --package --spec
    poetry+run pdm+run pipenv+run rye+run hatch+run pyenv+exec bundle+exec npx bunx pnpm+exec devbox+run
    conda+run mamba+run micromamba+run: -n -p -r --name --prefix --cwd --root-prefix
    pixi+run pixi+exec: -e -s --environment --manifest-path --spec
    dotenv+run dotenv doppler+run op+run mise+exec: -e -f --file --env-file
""")
# uv has too many for one row.
_UV_VALUES = names("--env-file --with-requirements --with-editable --index --index-url --extra-index-url -w")
WRAPPERS |= {name: WRAPPERS[name] | _UV_VALUES for name in ("uv+run", "uv+tool+run", "uvx")}

# Wrappers that take one more word, which is no command, before the command.
SKIP_ONE = _rows("flock chroot gosu su-exec direnv+exec enroot+start")
# Wrappers whose words are joined into a line for a shell.
SHELL_WRAPPERS = _rows("""
    eval trap watch entr: --interval
    parallel sem: -S -a -I --joblog --results --colsep --halt --sshlogin
    hyperfine: -p -s -c -n --prepare --setup --cleanup --export-json --export-markdown --export-csv --command-name
""")
# They drop CUDA_VISIBLE_DEVICES on the way, so that the command sees every GPU.
RESET_ENVIRONMENT = names("sudo doas su runuser")
MPI_LAUNCHERS = names("mpirun mpiexec orterun horovodrun")

# Only the shell itself can run these, so `gpulock run --` can't go in front of them.
BUILTINS = names("""
    . : [ [[ alias bg break builtin cd command continue declare disown echo eval exec exit export false fg hash jobs
    kill let local mapfile popd printf pushd pwd read readonly return set shift shopt source test trap true type typeset
    ulimit umask unalias unset wait
""")
# Usually functions from the user's profile, which a new shell would not have.
PROFILE_FUNCTIONS = names("conda mamba micromamba module ml workon deactivate nvm")
# They leave their command running on its own, or shield it from signals: gpulock has to go inside them.
DETACHERS = names("nohup setsid screen systemd-run")

SHELLS = names("sh bash zsh dash ksh ash fish source .")
TAKE_COMMAND_STRING = names("su sg script nix-shell")  # after -c, --command or --run
INTERPRETERS = names("python ipython pypy julia rscript r node deno bun ruby lua luajit th mojo matlab octave")
TEST_RUNNERS = names("pytest py.test unittest nose2 ctest tox nox")
# They run the Python file, or the `module:object`, among their arguments.
APP_SERVERS = names("streamlit gradio chainlit fastapi flask uvicorn gunicorn hypercorn")
NOTEBOOK_RUNNERS = _rows("""
    papermill
    jupyter jupyter-nbconvert nbconvert: execute --execute run
""")
# The verbs that run what they build; and for task runners, any target.
BUILD_TOOLS = _rows("""
    cargo: run r test t bench nextest
    go bazel dotnet zig: run test
    npm pnpm yarn: run start test
    make gmake just task invoke poe rake
""")

CONTAINER_TOOLS = names("docker podman nerdctl nvidia-docker docker-compose podman-compose apptainer singularity")
# Options of `run` and `exec` that take no value, beside clusters such as -it.
CONTAINER_SWITCHES = names("""
    --rm --detach --interactive --tty --privileged --init --read-only --no-deps --service-ports --build --quiet --nv
    --nvccli --rocm --cleanenv --contain --containall --fakeroot --writable --writable-tmpfs --no-home --compat
""")

# Apart from the verbs in the tables above, these only manage packages, recordings or clusters.
MANAGERS = names("uv pipx poetry pdm pipenv rye hatch pyenv conda mamba micromamba pixi ray dvc perf py-spy coverage")

KNOWN = frozenset(
    key.partition("+")[0]
    for table in (GPU_PROGRAMS, GPU_VERBS, NEED_DEVICE_FLAG, WRAPPERS, TEST_RUNNERS, NOTEBOOK_RUNNERS, REMOTE, MANAGERS)
    for key in table
)


# Words in the name of a script, module, program or target.
TRAINING_WORDS = names("""
    train trainval trainer training pretrain pretraining retrain finetune finetuning finetuner sft dpo grpo ppo rlhf
    lora qlora dreambooth distill distillation
""")
MODEL_JOB_WORDS = TRAINING_WORDS | names("infer inference txt2img img2img")
JOB_WORDS = MODEL_JOB_WORDS | names("bench benchmark benchmarks")  # enough in a script's name, not in a program's
GPU_WORDS = names("""
    gpu gpus multigpu cuda cudnn cublas cufft cusparse cutlass nccl triton tensorrt trt cupy cudf ddp fsdp deepspeed
    vllm sglang torchrun megatron optix nvenc sgemm hgemm vulkan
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
    update rename estimate configure exporter manager detector bindings jsonl create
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
CPU_SWITCHES = names("""
    cpu use_cpu cpu_only only_cpu force_cpu no_cuda nocuda no_gpu nogpu disable_cuda disable_gpu no_accel
""")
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
