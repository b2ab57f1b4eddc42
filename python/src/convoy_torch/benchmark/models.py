"""The models, each from its own package and with random weights. A package is imported only when its model is made."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor, nn

from convoy_torch.benchmark.yolov8 import YoloV8s


class Model(NamedTuple):
    make: Callable[[], Any]
    shape: tuple[int, ...]  # The input's.
    small_shape: tuple[int, ...]  # About the least that the model can train on.


def _torchvision(name: str) -> object:
    import torchvision

    return torchvision.models.get_model(name)


def _timm(name: str) -> object:
    import timm

    return timm.create_model(name)


def _sd_decoder() -> object:
    from diffusers.models.autoencoders.vae import Decoder

    return Decoder(4, 3, ("UpDecoderBlock2D",) * 4, (128, 256, 512, 512), layers_per_block=2)


class _WanDecoder(nn.Module):
    """Decodes latent frames one at a time, each with the cached frames of the one before, as the pipeline does."""

    def __init__(self) -> None:
        from diffusers.models.autoencoders.autoencoder_kl_wan import AutoencoderKLWan

        super().__init__()
        self.autoencoder: Any = AutoencoderKLWan()

    def forward(self, latents: Tensor) -> Tensor:
        frames: Tensor = self.autoencoder.decode(latents, return_dict=False)[0]
        return frames


def _unet_3d() -> object:
    from monai.networks.nets.dynunet import DynUNet

    return DynUNet(3, 1, 3, kernel_size=[3] * 6, strides=[1] + [2] * 5, upsample_kernel_size=[2] * 5)


def _hifi_gan() -> object:
    from transformers import SpeechT5HifiGan, SpeechT5HifiGanConfig

    # These are the rates of HiFi-GAN V1.
    return SpeechT5HifiGan(SpeechT5HifiGanConfig(upsample_rates=[8, 8, 2, 2], upsample_kernel_sizes=[16, 16, 4, 4]))


MODELS = {
    "resnet50": Model(lambda: _torchvision("resnet50"), (64, 3, 224, 224), (2, 3, 32, 32)),
    "mobilenet_v2": Model(lambda: _torchvision("mobilenet_v2"), (64, 3, 224, 224), (2, 3, 32, 32)),
    "convnext_tiny": Model(lambda: _timm("convnext_tiny"), (64, 3, 224, 224), (2, 3, 32, 32)),
    "yolov8s": Model(YoloV8s, (16, 3, 640, 640), (2, 3, 32, 32)),
    "sd_decoder": Model(_sd_decoder, (1, 4, 64, 64), (1, 4, 4, 4)),
    "wan_decoder": Model(_WanDecoder, (1, 16, 2, 60, 104), (1, 16, 2, 2, 2)),
    "unet_3d": Model(_unet_3d, (2, 1, 128, 128, 128), (1, 1, 32, 32, 64)),
    "hifi_gan": Model(_hifi_gan, (16, 256, 80), (1, 8, 80)),
}
