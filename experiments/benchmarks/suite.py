"""The cases that the benchmark times unless it is given others."""

from experiments.benchmarks.case import Case

_TABLE, _MNIST, _CIFAR, _CELEBA, _ODD = (30,), (28, 28, 1), (32, 32, 3), (64, 64, 3), (21, 27, 2)
_SHAPES = (_TABLE, _MNIST, _CIFAR, _CELEBA, _ODD)
_OTHER_METHODS = ("gpvae-residual", "sa:2", "iaf:2", "hf:2", "me:2", "rme:2", "avb-prior", "aae")

SUITE = (
    *(Case("train", method, shape) for method in ("vae", "gpvae", "avb") for shape in _SHAPES),
    *(Case("train", "vae", shape, size) for shape in (_TABLE, _MNIST) for size in (1, 16, 1024)),
    *(Case("train", method, _MNIST) for method in _OTHER_METHODS),
    *(Case("train", "vae", shape, bfloat16=True) for shape in (_MNIST, _CELEBA)),
    *(Case("train", "vae", shape, seeds=5) for shape in (_TABLE, _MNIST)),
    *(Case("iwae", "vae", shape) for shape in _SHAPES),
    *(Case("ais", "vae", shape) for shape in (_TABLE, _MNIST, _CIFAR)),
    *(
        Case(task, "vae", shape)
        for task in ("gaps", "refine", "encode", "sample")
        for shape in (_TABLE, _MNIST)
    ),
    *(Case("infer", "gpvae", _MNIST, size) for size in (1, 128, 1024)),
)
