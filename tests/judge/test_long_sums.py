"""The gradient of a shared weight is a sum over every place where the weight was used."""

import numpy as np

import opdiff

STEM = 'paddle.nn.functional.conv2d(Tensor([8,3,224,224],"float32"), Tensor([16,3,7,7],"float32"), stride=2)'


def test_the_weight_gradient_of_a_large_convolution_matches():
    assert opdiff.check(STEM).verdict == "match"


def test_a_small_error_in_it_is_still_found():
    def plain(x, w):
        import torch

        return torch.nn.functional.conv2d(x, w, stride=2)

    def wrong(x, w):
        return plain(x, w + 2e-4 * (w - w.detach()))

    rng = np.random.default_rng(0)
    x, w = (rng.normal(size=shape).astype("float32") for shape in [(2, 3, 128, 128), (8, 3, 7, 7)])
    found = opdiff.check(opdiff.Case.pair(wrong, plain, x, w), "torch", "torch")
    assert [difference.where for difference in found.differences] == ["grad:w"]
