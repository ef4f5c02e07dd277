"""What real ports do that toy ones don't."""

import numpy as np
import paddle
import pytest
import torch
from ports import PF, TF, blamed, check, model, normal, ours, pnn, theirs, tnn

X = normal(2, 4, 8)
BOTH = (paddle, pnn.Layer), (torch, tnn.Module)


def test_code_that_reads_an_attribute_of_a_parameter():
    a = ours(lambda self, x: x if self.fc.weight.is_distributed else self.fc(x), fc=pnn.Linear(8, 8))
    check(a, theirs(lambda self, x: self.fc(x), fc=tnn.Linear(8, 8)), X).assert_match()


@pytest.mark.parametrize(("factor", "expected"), [(1, []), (2, [""])])
def test_a_tuple_against_a_dict(factor, expected):
    a = ours(lambda self, x: (self.fc(x) * factor, x + 1), fc=pnn.Linear(8, 8))
    b = theirs(lambda self, x: {"logits": self.fc(x), "hidden": x + 1}, fc=tnn.Linear(8, 8))
    findings = check(a, b, X)
    assert blamed(findings) == expected and not findings.not_compared
    assert f"The whole models {'differ' if expected else 'agree'}." in repr(findings).splitlines()[1]


@pytest.mark.parametrize(("heads", "expected"), [(2, []), (4, ["0"])])
def test_built_in_attention_against_four_linear_layers(heads, expected):
    def attend(self, x):
        q, k, v = (f(x).view(2, 4, 2, 4).transpose(1, 2) for f in (self.query, self.key, self.value))
        return self.dense(TF.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(2, 4, 8))

    b = theirs(attend, **{name: tnn.Linear(8, 8) for name in ("query", "key", "value", "dense")})
    findings = check(pnn.Sequential(pnn.MultiHeadAttention(8, heads)), tnn.Sequential(b), X)
    assert blamed(findings) == expected and not findings.not_compared


@pytest.mark.parametrize(("inside", "after", "expected"), [(1.01, 1, ["0.inner"]), (1, 1.01, ["0"])])
def test_a_wrong_gradient_is_blamed_on_an_unpaired_layer_only_if_it_arises_there(inside, after, expected):
    def steeper(x, factor):
        return x + (x - x.detach()) * (factor - 1)

    inner = theirs(lambda self, x: self.b(steeper(self.a(x), inside)), a=tnn.Linear(8, 6), b=tnn.Linear(6, 4))
    a = theirs(lambda self, x: self.c(steeper(self.inner(x), after)), inner=inner, c=tnn.Linear(4, 2))
    b = tnn.Sequential(tnn.Linear(8, 6), tnn.Linear(6, 4), tnn.Linear(4, 2))
    assert blamed(check(tnn.Sequential(a), tnn.Sequential(b), X)) == expected


class Cache:
    def __init__(self):
        self.keys = []


def cached(factor):
    def inner(self, x, cache):
        cache.keys.append(self.fc(x))
        return torch.cat(cache.keys, 1) * factor

    return theirs(lambda self, x: self.a(x, Cache()), a=theirs(inner, fc=tnn.Linear(8, 8)))


def test_a_cache_object_on_either_side():
    a = ours(lambda self, x: self.a(x), a=ours(lambda self, x: self.fc(x), fc=pnn.Linear(8, 8)))
    check(a, cached(1), X).assert_match()
    (found,) = check(cached(1.5), a, X)
    assert (found.layer, found.values("out")[0].shape) == ("a", (2, 4, 8))


def test_masks_with_other_constants_are_no_finding():
    def masked(framework, base, low):
        def inner(self, x, mask):
            return self.softmax(self.fc(x) + mask), mask + 1

        a = model(base, inner, fc=framework.nn.Linear(8, 4), softmax=framework.nn.Softmax(-1))
        return model(base, lambda self, x, keep: self.a(x, (1 - keep) * low)[0], a=a)

    findings = check(masked(*BOTH[0], -1e4), masked(*BOTH[1], -3.4e38), X, kwargs={"keep": np.tri(4)})
    assert findings.verdict == "match" and ["softmax gives" in note for note in findings.notes] == [True]


@pytest.mark.parametrize("order", [[0, 4, 1, 5, 2, 6, 3, 7], [0, 4, 2, 5, 1, 6, 3, 7]])
def test_a_permuted_weight_that_the_code_undoes(order):
    a = ours(lambda self, x: self.fc(x).reshape([2, 4, 4, 2])[..., 0], fc=pnn.Linear(8, 8))
    b = theirs(lambda self, x: self.fc(x)[..., :4], fc=tnn.Linear(8, 8))
    a.set_state_dict({name: x.numpy()[order].T.copy() for name, x in b.state_dict().items()})
    findings = check(a, b, X, weights="keep")
    assert findings.verdict == ("match" if order[2] == 1 else "differs") and "fc.weight" in repr(findings)


def test_a_weight_that_was_reshaped_in_place_of_transposed():
    a, b = (nn.Sequential(nn.Linear(8, 4), nn.Tanh()) for nn in (pnn, tnn))
    a.set_state_dict({name: x.numpy().reshape(x.shape[::-1]) for name, x in b.state_dict().items()})
    assert [(x.layer, "wrong order" in x.summary) for x in check(a, b, X)] == [("0", True)]


@pytest.mark.parametrize(("scale", "dtype", "table"), [(4, "float32", False), (1 / 8, None, True)])
def test_a_softmax_or_a_rotary_table_in_float32(scale, dtype, table):
    def attention(F, base):
        def forward(self, x):
            q, k = (f(x) * 4 * self.cos if table else f(x) for f in (self.q, self.k))
            scores = F.einsum("bid,bjd->bij", q, k) * scale
            weights = F.nn.functional.softmax(scores, -1, dtype=dtype and getattr(F, dtype))
            return self.o(weights.to(x.dtype) @ self.v(x))

        rates = 1.0 / 100000.0 ** (F.arange(64, dtype=F.float32) / 64)
        cos = (F.arange(12, dtype=F.float32)[:, None] * rates).cos()
        return model(base, forward, cos=cos, **{name: F.nn.Linear(64, 64) for name in "qkvo"})

    x = normal(1, 12, 64)
    check(attention(*BOTH[0]), attention(*BOTH[1]), x).assert_match()


def test_a_tie_on_one_side_is_the_only_finding():
    def forward(self, ids):
        return self.head(self.embed(ids))

    embed = pnn.Embedding(10, 8)
    a = ours(forward, embed=embed, head=ours(lambda self, h: h @ self.weight.T, weight=embed.weight))
    b = theirs(forward, embed=tnn.Embedding(10, 8), head=tnn.Linear(8, 10, bias=False))
    assert ["one tensor in Paddle only" in x.summary for x in check(a, b, np.arange(6))] == [True]


@pytest.mark.parametrize(("nn", "sgd"), [(pnn, paddle.optimizer.SGD), (tnn, torch.optim.SGD)])
def test_two_models_of_one_framework(nn, sgd):
    a, b = (nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8, eps)) for eps in (1e-3, 1e-5))
    both = [sgd(*[x.parameters(), rate][:: 1 if nn is tnn else -1]) for x, rate in ((a, 0.1), (b, 0.2))]
    findings = check(a, b, X, optimizers=both)
    assert [x.summary for x in findings] == [
        "epsilon is 0.001 in the port and 1e-05 in the original.",
        "learning_rate is 0.1 in the port and 0.2 in the original.",
    ]
    check(b, b, X).assert_match()


def test_one_mistake_in_many_blocks_is_one_finding_and_the_largest_is_told_first():
    def blocks(nn, base, eps, last):
        block = [nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8, eps)) for _ in range(4)]
        return model(base, lambda self, x: self.last(self.stack(x)), stack=nn.Sequential(*block), last=last)

    findings = check(
        blocks(pnn, pnn.Layer, 1e-4, pnn.LeakyReLU()), blocks(tnn, tnn.Module, 1e-5, tnn.LeakyReLU(0.2)), X
    )
    assert [(x.layer, len(x.also_in)) for x in findings] == [("stack.0.1", 3), ("last", 0)]
    assert repr(findings).index("negative_slope") < repr(findings).index("epsilon")


def test_a_small_error_in_one_element_of_a_million():
    x, factors = np.abs(normal(1000, 1000)) + 1, torch.ones(1000, 1000)
    factors[123, 456] = 1.0005
    (found,) = check(theirs(lambda self, x: x * factors), tnn.Identity(), x)
    assert found.differences[0].count == 1


def test_a_mistake_in_a_hook_blames_its_layer_alone():
    a, b = (tnn.Sequential(tnn.Linear(8, 8), tnn.Tanh()) for _ in range(2))
    a[0].register_forward_pre_hook(lambda layer, args: args[0] * 2)
    assert blamed(check(a, b, X)) == ["0"]


def test_a_layer_that_overwrites_its_input_for_its_caller():
    def forward(self, x):
        self.act(y := x * 1)
        return y

    check(ours(lambda self, x: PF.relu(x)), theirs(forward, act=tnn.ReLU(True)), X).assert_match()


def test_the_noise_in_a_gradient_that_is_zero_is_no_bias():
    """A bias of the keys has no effect, and float64 gives 0 where the original has noise."""
    a = ours(lambda self, x: self.attention(x), attention=pnn.MultiHeadAttention(16, 2))
    attention = tnn.MultiheadAttention(16, 2, batch_first=True)
    b = theirs(lambda self, x: self.attention(x, x, x)[0], attention=attention)
    findings = check(a, b, normal(8, 12, 16))
    assert findings.verdict == "match" and findings.notes == []


@pytest.mark.parametrize(("rest", "expected"), [(1e-4, []), (1e-2, [""])])
def test_what_is_left_where_the_other_side_cancels_to_zero_is_noise(rest, expected):
    zeros = torch.tensor([0.0] + [1.0] * 7)
    a, b = theirs(lambda self, x: x * zeros), theirs(lambda self, x: x * (zeros + (1 - zeros) * rest))
    assert blamed(check(a, b, X)) == expected


@pytest.mark.parametrize(
    ("shares", "error", "expected"), [((0.4, 0.6), 0, []), ((0.4, 0.6), 1e-2, [""]), ((), 1e-3, [""])]
)
def test_a_gradient_may_be_off_only_as_far_as_the_port_itself_loses_digits(shares, error, expected):
    """Large terms cancel in one row, as behind a sharp softmax. Without `shares`, none do on either side."""
    x, size = normal(64, 64), torch.ones(64, 64)
    size[0] = 1e3

    def layer(shares, error):
        def forward(self, x):
            zero = (x - x.detach()) * (size > 1)
            cancelling = [zero * share for share in (*shares, -sum(shares))]
            return self.end(sum(cancelling, x * (1 / size) + zero * error / size))

        return theirs(forward, end=theirs(lambda self, x: x * size))

    assert blamed(check(layer(shares, error), layer(shares and (0.3, 0.7), 0), x)) == expected


def test_a_padding_mode_is_named():
    a, b = pnn.Conv2D(2, 3, 3, padding=1, padding_mode="reflect"), tnn.Conv2d(2, 3, 3, padding=1)
    (found,) = check(a, b, normal(2, 2, 5, 5))
    assert found.summary.startswith("padding_mode is 'reflect' in Paddle")


@pytest.mark.parametrize(("enabled", "expected"), [(False, []), (True, ["0"])])
def test_a_branch_without_gradients(enabled, expected):
    def forward(framework, enabled):
        def run(self, x):
            with framework.set_grad_enabled(enabled):
                y = self.fc(x)
            return x + y

        return run

    a = ours(forward(paddle, False), fc=pnn.Linear(8, 8))
    b = theirs(forward(torch, enabled), fc=tnn.Linear(8, 8))
    assert blamed(check(pnn.Sequential(a), tnn.Sequential(b), X)) == expected


def test_the_gradient_of_a_small_kernel_on_large_images_keeps_the_rounding_of_its_long_sums():
    x = normal(8, 3, 224, 224)
    check(pnn.Conv2D(3, 16, 7, 2, bias_attr=False), tnn.Conv2d(3, 16, 7, 2, bias=False), x).assert_match()
