"""Says what a photograph shows, with ResNet-50."""

import argparse

import pretrained

import numbagrad as ng
from numbagrad.gluon import HybridBlock, nn
from numbagrad.gluon.data.vision import images, transforms

MODEL = "microsoft/resnet-50"
RENAMES = {
    r"^resnet\.embedder\.embedder": "0",
    r"^resnet\.encoder\.stages\.(\d+)\.layers": r"2.\1",
    r"^classifier\.1": "4",
    r"convolution": "0",
    r"normalization\.weight": "1.gamma",
    r"normalization\.bias": "1.beta",
    r"normalization": "1",
}
PREPARE = transforms.Compose(
    [
        transforms.Resize(256, keep_ratio=True, interpolation=2),
        transforms.CenterCrop(224),
        transforms.ToTensor(),
        transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
)


def convolution(channels, size, stride=1, relu=True):
    layers = [nn.Conv2D(channels, size, stride, size // 2, use_bias=False), nn.BatchNorm()]
    return nn.HybridSequential(*layers, *[nn.Activation("relu")] * relu)


class Bottleneck(HybridBlock):
    def __init__(self, channels, stride, widens):
        super().__init__()
        narrow = channels // 4
        layers = convolution(narrow, 1), convolution(narrow, 3, stride), convolution(channels, 1, relu=False)
        self.layer = nn.HybridSequential(*layers)
        self.shortcut = convolution(channels, 1, stride, relu=False) if widens else nn.Identity()

    def forward(self, x):
        return ng.nn.relu(self.layer(x) + self.shortcut(x))


def load(model=MODEL):
    settings, stages = pretrained.settings_of(model), nn.HybridSequential()
    for number, (channels, depth) in enumerate(zip(settings.hidden_sizes, settings.depths, strict=True)):
        first = Bottleneck(channels, 2 if number else 1, widens=True)
        stages.add(nn.HybridSequential(first, *(Bottleneck(channels, 1, widens=False) for _ in range(depth - 1))))
    stem, head = convolution(settings.embedding_size, 7, 2), nn.Dense(len(settings.id2label))
    net = nn.HybridSequential(stem, nn.MaxPool2D(3, 2, 1), stages, nn.GlobalAvgPool2D(), head)
    return pretrained.loaded(net, pretrained.weights_of(model, RENAMES))


def sample_photograph():
    from matplotlib import cbook

    return cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photograph", nargs="?", help="by default Matplotlib's sample, of an admiral")
    parser.add_argument("--model", default=MODEL, help="a name on huggingface.co, or a folder")
    options = parser.parse_args()
    net, labels = load(options.model), pretrained.settings_of(options.model).id2label
    net.hybridize()
    x = PREPARE(images.read(options.photograph or sample_photograph()))
    for probability, label in zip(*ng.topk(ng.nn.softmax(net(x[None])[0]), 3), strict=True):
        print(f"{probability:6.1%}  {labels[str(int(label))]}")


if __name__ == "__main__":
    main()
