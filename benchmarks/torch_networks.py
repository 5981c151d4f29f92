"""The same networks in PyTorch, tuned for speed, as the baseline of speed.py. Needs the `parity` extra."""

from collections.abc import Callable

import timm
import torch
from torch import nn

from silt_jax.models.encoders import ENCODERS

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def _create_conv_block(in_channels: int, out_channels: int) -> list[nn.Module]:
    return [
        nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    ]


class UNet(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.encoder = timm.create_model(ENCODERS[name].timm_name, num_classes=0)
        self.uses_head = "efficientnet" in name
        feature_maps = self.extract_features(torch.zeros(2, 3, 64, 64))
        *skips, width = (feature.shape[1] for feature in feature_maps)
        self.upsamplers, self.levels = nn.ModuleList(), nn.ModuleList()
        for skip in reversed(skips):
            previous_width, width = width, int(skip * ENCODERS[name].decoder_scale)
            self.upsamplers.append(nn.ConvTranspose2d(previous_width, width, 2, 2))
            self.levels.append(
                nn.Sequential(*_create_conv_block(skip + width, width), *_create_conv_block(width, width))
            )
        scale = 64 // feature_maps[0].shape[-1]
        self.head = nn.ConvTranspose2d(width, 1, scale, scale)  # The linear head, folded as in the JAX network.

    def extract_features(self, image: torch.Tensor) -> list[torch.Tensor]:
        deepest, feature_maps = self.encoder.forward_intermediates(image)
        return [*feature_maps[:-1], deepest] if self.uses_head else feature_maps

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        *skips, x = self.extract_features(image)
        for upsampler, level in zip(self.upsamplers, self.levels, strict=True):
            x = level(torch.cat([skips.pop(), upsampler(x)], dim=1))
        return self.head(x)


class Dinov2(nn.Module):
    """The built-in detector's backbone without neck or decoder, so PyTorch does less work than JAX."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size // 16 * 14
        self.encoder = timm.create_model(ENCODERS["dinov2_small"].timm_name, img_size=self.size)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.encoder.forward_features(nn.functional.interpolate(image, self.size, mode="bilinear"))


class Denoiser(nn.Module):
    """The removal report's network, as a diffusers `UNet2DModel`."""

    def __init__(self) -> None:
        from diffusers import UNet2DModel

        super().__init__()
        attention = ["Attn" * (level == 4) for level in range(6)]
        self.unet = UNet2DModel(
            out_channels=6,
            block_out_channels=(128, 128, 256, 256, 512, 512),
            down_block_types=[f"{kind}DownBlock2D" for kind in attention],
            up_block_types=[f"{kind}UpBlock2D" for kind in reversed(attention)],
            layers_per_block=1,
            attention_head_dim=64,
            resnet_time_scale_shift="scale_shift",
            downsample_type="resnet",
            upsample_type="resnet",
        )

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.unet(image, torch.arange(len(image), device=image.device)).sample


def _capture_cuda_graph(workload: Callable[[], object]) -> Callable[[], object]:
    """Returns `workload` captured as one CUDA graph on a GPU, and unchanged on a CPU."""
    if DEVICE == "cpu":
        return workload
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            workload()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        workload()
    return lambda: (graph.replay(), torch.cuda.synchronize())


def get_bfloat16_options() -> list[bool]:
    """Returns the values of `bfloat16` that may be fastest on this device."""
    return [True] if DEVICE == "cuda" else [False, True] if torch.cpu._is_avx512_bf16_supported() else [False]


def create_workload(name: str, size: int, batch_size: int, *, training: bool, bfloat16: bool) -> Callable[[], object]:
    model = Denoiser() if name == "denoiser" else Dinov2(size) if name == "dinov2_small" else UNet(name)
    model.to(DEVICE, memory_format=torch.channels_last).train(training)
    on_gpu = DEVICE == "cuda"
    if on_gpu:
        torch.backends.cudnn.benchmark = True
        torch._dynamo.config.recompile_limit = 64
        block_suffixes = ("Block", "Bottleneck", "InvertedResidual", "DepthwiseSeparableConv", "ResnetBlock2D")
        for block in model.modules():
            if type(block).__name__.endswith(block_suffixes) or block in getattr(model, "levels", ()):
                block.compile(dynamic=False)
    image = torch.rand(batch_size, 3, size, size, device=DEVICE).contiguous(memory_format=torch.channels_last)
    mask, weight = image[:, :1].round(), torch.tensor(7 / 3, device=DEVICE)
    optimizer = torch.optim.Adamax(model.parameters(), 1e-4, foreach=True, capturable=on_gpu)

    def run_step() -> None:
        with torch.set_grad_enabled(training), torch.autocast(DEVICE, torch.bfloat16, bfloat16, cache_enabled=False):
            logits = model(image)
        if training:
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(logits.float(), mask, pos_weight=weight).backward()
            optimizer.step()

    return _capture_cuda_graph(run_step)
