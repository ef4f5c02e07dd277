"""The state that a side puts its device in. Workers and reproducers both take it from here."""

HIDDEN = {
    "CUDA_VISIBLE_DEVICES": "",
    "XPU_VISIBLE_DEVICES": "",
    "CUSTOM_DEVICE_ROOT": "",  # where Paddle looks for plugins
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # so that torch believes the first without asking the driver
}
"""For a CPU side. A GPU build of Paddle asks the driver for devices when it is imported, and must find none."""

TF32_OVERRIDES = ("NVIDIA_TF32_OVERRIDE", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE")
"""Variables that overrule a framework's switches. NVIDIA's containers export the second."""

SUBSTITUTED = (
    r"The operator \S+ is not currently supported .* run on the CPU|Device do not support double dtype.*float"
)
"""torch_npu's warnings that it ran a call on the CPU, or in float32. It prints each only once in a process."""

SILENCERS = ("TORCH_NPU_DISABLED_WARNING", "RANK")
"""Variables that stop those warnings."""


def tf32_variables(tf32: bool) -> dict[str, str]:
    """Some cuDNN calls, such as Paddle's for a convolution's gradient, obey nothing else."""
    return {} if tf32 else {"NVIDIA_TF32_OVERRIDE": "0"}


def paddle_gpu_flags(tf32: bool) -> dict[str, bool]:
    """Not every build has all of these."""
    return {
        "FLAGS_cublas_allow_tf32": tf32,
        "FLAGS_cudnn_allow_tf32": tf32,
        "FLAGS_use_system_allocator": True,  # in a pool, a kernel can overrun its tensor without a fault
    }


def torch_tf32_switches(device: str) -> list[str]:
    """Settings under `torch.`. HF32 is Ascend's counterpart."""
    ascend = ["npu.matmul.allow_hf32", "npu.conv.allow_hf32"] if device.startswith("npu") else []
    return ["backends.cuda.matmul.allow_tf32", "backends.cudnn.allow_tf32", *ascend]


def allows_tf32(name: str, value: object) -> bool:
    """Whether a flag or an environment variable turns TF32 on."""
    text = str(value).lower()
    return text == "tf32" or ("tf32" in name.lower() and text in ("1", "true"))
