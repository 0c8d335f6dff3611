"""What the guard knows of Python libraries. A dotted name stands for everything below it too."""

import re

from gputop_lock.guard.tables import GPU_PACKAGES, names

# A call to one of these takes a GPU if there is one, without being told to.
TAKE_A_GPU = GPU_PACKAGES | names("""
    tensorflow keras tf_keras tflearn tensorlayer sonnet keras_cv keras_nlp keras_hub haiku optax equinox numpyro brax
    paddle paddleocr paddlenlp jittor mindspore oneflow numba.cuda nvidia.dali isaacgym isaaclab isaacsim genesis
    nvdiffrast tinycudann gsplat diff_gaussian_rasterization cutlass tilelang mlc_llm auto_gptq awq gptqmodel
    torch.cuda.set_device torch.cuda.current_device torch.cuda.synchronize torch.cuda.Stream torch.cuda.Event
    torch.cuda.CUDAGraph torch.cuda.device torch.cuda.init torch.accelerator.current_accelerator
    torch.accelerator.set_device_index torch.nn.DataParallel torch.nn.parallel torch.distributed.fsdp
    accelerate.Accelerator accelerate.PartialState accelerate.load_checkpoint_and_dispatch accelerate.dispatch_model
    transformers.pipeline trl sentence_transformers.SentenceTransformer sentence_transformers.CrossEncoder
    FlagEmbedding bert_score simpletransformers setfit flair stanza.Pipeline spacy.require_gpu spacy.prefer_gpu
    ultralytics.YOLO ultralytics.RTDETR ultralytics.SAM ultralytics.FastSAM easyocr.Reader
    whisper.load_model whisperx faster_whisper.WhisperModel clip.load insightface.app deepface
    stable_baselines3.PPO stable_baselines3.A2C stable_baselines3.DQN stable_baselines3.SAC stable_baselines3.TD3
    stable_baselines3.DDPG sb3_contrib fastai fairseq_cli mmengine.runner mmdet.apis mmseg.apis mmpose.apis
    mmagic.apis detectron2.engine basicsr.train basicsr.test composer.Trainer mxnet.gpu chainer.cuda.to_gpu
    faiss.StandardGpuResources faiss.index_cpu_to_gpu faiss.index_cpu_to_all_gpus cv2.cuda deepxde.Model
""")
# Parts of those that only handle files, settings or shapes.
TAKE_NONE = names("""
    tensorflow.io tensorflow.gfile tensorflow.python_io tensorflow.train tensorflow.data tensorflow.summary
    tensorflow.config tensorflow.test tensorflow.logging tensorflow.get_logger tensorflow.app tensorflow.flags
    tensorflow.contrib.training.HParams
    tensorflow.core tensorflow.python tensorflow.errors tensorflow.sysconfig tensorflow.lite tensorflow.compat.as_bytes
    tensorflow.disable_v2_behavior tensorflow.disable_eager_execution tensorflow.enable_eager_execution
    tensorflow.keras.utils tensorflow.keras.datasets tensorflow.keras.preprocessing keras.utils keras.datasets
    keras.preprocessing jax.config jax.tree jax.tree_util jax.tree_map jax.devices jax.local_devices jax.device_count
    jax.local_device_count jax.default_backend jax.print_environment_info flax.traverse_util flax.serialization
    flax.struct flax.core numba.cuda.is_available cupy.cuda.runtime cupy.show_config deepspeed.utils triton.cdiv
    paddle.dataset paddle.utils fastchat.conversation fastchat.utils vllm.SamplingParams
""")
# A compiled extension that is named for the GPU, as a project's own kernels are.
_GPU_EXTENSION = r"\w+_(?:cuda|gpu)|lib\w+(?:cuda|gpu)"
# In these, a class whose name ends in one of the words below takes a GPU.
TRAINING_FRAMEWORKS = names("lightning pytorch_lightning lightning_fabric transformers sentence_transformers")
TRAINER_ENDINGS = ("Trainer", "Fabric", "LightningCLI")

# Code that calls only these and the standard library is on the CPU, unless it names a GPU.
CPU_LIBRARIES = names("""
    torch torchvision torchaudio torchtext numpy scipy pandas polars pyarrow sklearn skimage statsmodels xgboost
    lightgbm catboost matplotlib seaborn plotly PIL cv2 imageio librosa soundfile h5py lmdb networkx sympy nltk gensim
    tokenizers sentencepiece tiktoken datasets huggingface_hub safetensors einops gym gymnasium joblib openai anthropic
    requests httpx aiohttp faiss numba csv sqlite3 timeit statistics
""")
BYSTANDERS = names("""
    tqdm yaml click typer fire rich loguru termcolor tabulate wandb tensorboardX pytest six dotenv regex
""")
# They run code that can't be seen from here.
HIDE_CODE = names("""
    subprocess os.system os.popen os.execv os.execvp os.execvpe os.execl os.execlp ctypes importlib runpy torch.hub
    exec eval __import__
""")
RUN_COMMANDS = names("""
    os.system os.popen subprocess.run subprocess.call subprocess.check_call subprocess.check_output subprocess.Popen
""")
# A program that calls one of these sends its work to another machine.
SUBMIT_ELSEWHERE = names("submitit.AutoExecutor submitit.SlurmExecutor modal.App sagemaker")


def listed_part(dotted: str, table: frozenset[str]) -> str | None:
    """The table's entry that covers a dotted name."""
    parts = dotted.replace(".compat.v1", "").replace(".compat.v2", "").split(".")
    return next((name for end in range(len(parts)) if (name := ".".join(parts[: end + 1])) in table), None)


def takes_a_gpu(dotted: str) -> bool:
    package, last = dotted.partition(".")[0], dotted.rpartition(".")[2]
    if (package in TRAINING_FRAMEWORKS and last.endswith(TRAINER_ENDINGS)) or re.fullmatch(_GPU_EXTENSION, package):
        return True
    dotted = re.sub(r"^ultralytics\.YOLO\w+", "ultralytics.YOLO", dotted)
    return bool(listed_part(dotted, TAKE_A_GPU)) and not listed_part(dotted, TAKE_NONE)
