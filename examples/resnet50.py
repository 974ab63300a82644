"""Hugging Face's microsoft/resnet-50 as an architecture. It needs `pip install transformers`.

    hf download microsoft/resnet-50 model.safetensors --local-dir .
    shieldwall build photos -o defense --size 224 --transform filter_median --transform jpeg_80 \\
        --plugin examples/resnet50.py --arch resnet50 --init model.safetensors
    shieldwall evaluate defense photos --eps 2/255 --plugin examples/resnet50.py -o report
"""

from torch import nn
from transformers import ResNetConfig, ResNetForImageClassification

import shieldwall as sw


class Logits(nn.Module):
    def forward(self, output):
        return output.logits


@sw.models.register(batch_size=32)
def resnet50(input_shape, classes):
    """ResNet-50, as Hugging Face stores it."""
    imagenet = sw.models.Normalize(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
    return nn.Sequential(imagenet, ResNetForImageClassification(ResNetConfig(num_labels=classes)), Logits())
