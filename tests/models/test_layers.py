"""One mistake blames one layer, and a correct port none."""

import dataclasses
import json

import numpy as np
import paddle
import pytest
import torch
import torch.utils.checkpoint
from ports import PF, TF, blamed, check, normal, ours, pnn, theirs, tnn

import opdiff

IMAGE, WORDS = normal(2, 4, 8, 8), normal(3, 5, 4)


def between(layer, nn, conv):
    return nn.Sequential(conv(4, 4, 1), layer, conv(4, 4, 1))


@pytest.mark.parametrize(
    ("wrong", "right", "says"),
    [
        (pnn.GroupNorm(2, 4, 1e-6), tnn.GroupNorm(2, 4), "epsilon is 1e-06 in Paddle and 1e-05 in torch"),
        (pnn.BatchNorm2D(4, 0.1), tnn.BatchNorm2d(4), "momentum=0.9"),
        (pnn.GELU(True), tnn.GELU(), "approximate=False"),
        (pnn.AvgPool2D(3, 2, 1), tnn.AvgPool2d(3, 2, 1), "exclusive=False"),
        (pnn.MaxPool2D(3, 2, ceil_mode=True), tnn.MaxPool2d(3, 2), "ceil_mode=False"),
        (pnn.Conv2D(4, 4, 3, 2, "SAME"), tnn.Conv2d(4, 4, 3, 2, 1), "padding=1"),
        (pnn.Dropout(0.5), tnn.Dropout(0.1), "p is 0.5 in Paddle and 0.1 in torch"),
        (pnn.Dropout(), tnn.Dropout2d(), "together is 1 in Paddle and 64 in torch"),
        (pnn.Dropout(mode="downscale_in_infer"), tnn.Dropout(), "mode='upscale_in_train'"),
        (pnn.Conv2D(4, 4, 1, bias_attr=False), tnn.Conv2d(4, 4, 1), "Only torch has and trains 1.bias"),
        (pnn.Conv2D(4, 4, 5, padding=2), tnn.Conv2d(4, 4, 3, padding=1), "is [4, 4, 5, 5] in Paddle"),
        (pnn.Silu(), tnn.GELU(), "Silu in Paddle and GELU in torch"),
    ],
)
def test_a_wrong_layer_is_blamed_alone_and_its_setting_named(wrong, right, says):
    findings = check(between(wrong, pnn, pnn.Conv2D), between(right, tnn, tnn.Conv2d), IMAGE)
    assert blamed(findings) == ["1"]
    assert says in repr(findings)


def test_an_epsilon_below_float32s_rounding_is_still_found():
    findings = check(pnn.LayerNorm(4, 1e-6), tnn.LayerNorm(4), WORDS * 100)
    assert [(found.layer, found.differences[0].cause) for found in findings] == [("", "setting")]


def test_a_setting_without_effect_is_a_note():
    findings = check(pnn.MaxPool2D(2, ceil_mode=True), tnn.MaxPool2d(2), IMAGE)
    assert findings.verdict == "match" and "ceil_mode is True in Paddle" in findings.notes[0]


def test_another_shape_is_blamed_where_it_arises_although_the_model_raises():
    def forward(self, x):
        return self.after(x + self.conv(x))

    a = ours(forward, conv=pnn.Conv2D(4, 4, 3), after=pnn.GELU(True))
    b = theirs(forward, conv=tnn.Conv2d(4, 4, 3, padding=1), after=tnn.GELU())
    assert blamed(check(a, b, IMAGE)) == ["conv", "after"]


def blocks(forward, right=lambda self, x: x + self.b(TF.gelu(self.a(x))) / 2):
    a = ours(forward, a=pnn.Linear(4, 4), b=pnn.Linear(4, 4))
    b = theirs(right, a=tnn.Linear(4, 4), b=tnn.Linear(4, 4))
    return pnn.Sequential(a, pnn.Linear(4, 2)), tnn.Sequential(b, tnn.Linear(4, 2))


@pytest.mark.parametrize(
    ("forward", "says"),
    [
        (lambda self, x: x + self.b(PF.gelu(self.a(x))), "compare the two layers' code"),
        (lambda self, x: x + self.b(PF.gelu(self.a(x))).detach() / 2, "passes back to 0.b"),
        (lambda self, x: x + self.b(PF.gelu(self.a(x), True)) / 2, "approximate is True in the call of gelu"),
        (lambda self, x: x + self.b(PF.gelu(self.a(x))) / 3, "y=2"),
    ],
)
def test_a_mistake_in_forward_is_the_containers(forward, says):
    findings = check(*blocks(forward), WORDS)
    assert blamed(findings) == ["0"]
    assert says in repr(findings)


def test_mistakes_in_a_container_and_inside_it_are_told_apart():
    a, b = blocks(lambda self, x: x + self.b(PF.gelu(self.a(x))))
    a[0].a.weight.stop_gradient = True
    findings = check(a, b, WORDS)
    assert blamed(findings) == ["0.a", "0"]
    assert findings[0].differences[0].where == "grad:weight" and "frozen" in repr(findings[0])


def test_work_that_is_divided_otherwise_is_no_mistake():
    a, b = blocks(
        lambda self, x: x + self.b(PF.gelu(self.a(x)) * 2) / 4,
        lambda self, x: x + self.b(TF.gelu(self.a(x))) / 2,
    )
    a[0].b, b[0].b = pnn.Linear(4, 4, bias_attr=False), tnn.Linear(4, 4, bias=False)
    findings = check(a, b, WORDS)
    assert findings.verdict == "match" and "compared whole" in repr(findings)


def test_large_masked_scores_hide_no_mistake():
    def scaled(factor):
        return lambda self, x, mask: self.softmax(x * factor + mask)

    mask = np.triu(np.full((5, 4), -1e9, "float32"), 1)
    findings = check(
        ours(scaled(1.001), softmax=pnn.Softmax()), theirs(scaled(1.0), softmax=tnn.Softmax(-1)), WORDS, mask
    )
    assert blamed(findings) == [""]


@pytest.mark.parametrize("shape", [(3, 5, 4), (4, 4, 4)])
def test_layers_with_time_first_are_lined_up(shape):
    a = ours(lambda self, x: self.encoder(x), encoder=pnn.TransformerEncoderLayer(4, 2, 8))
    b = theirs(
        lambda self, x: self.encoder(x.transpose(0, 1)).transpose(0, 1),
        encoder=tnn.TransformerEncoderLayer(4, 2, 8),
    )
    findings = check(a, b, normal(*shape))
    assert findings.verdict == "match" and "Dropout dropped nothing" in repr(findings)
    a.encoder.norm1._epsilon = 1e-3
    assert blamed(check(a, b, normal(*shape))) == ["encoder.norm1"]


@pytest.mark.parametrize(("name", "both"), [("LSTM", True), ("GRU", False), ("SimpleRNN", False)])
def test_recurrent_layers_get_their_weights(name, both):
    a = getattr(pnn, name)(4, 6, 2, "bidirect" if both else "forward", dropout=0.3)
    b = getattr(tnn, name.removeprefix("Simple"))(4, 6, 2, batch_first=True, bidirectional=both, dropout=0.3)
    findings = check(a, b, WORDS)
    assert findings.verdict == "match" and findings.not_compared == []
    b.dropout = 0.1
    assert "dropout is 0.3 in Paddle and 0.1 in torch" in repr(check(a, b, WORDS))
    a.eval(), b.eval()
    assert check(a, b, WORDS).verdict == "match" and not a.training


@pytest.mark.parametrize(("inverts", "expected"), [(True, []), (False, [""])])
def test_a_mask_is_blamed_on_the_layer_that_makes_it(inverts, expected):
    a = ours(
        lambda self, x, m: self.attention(x, attn_mask=~m if inverts else m),
        attention=pnn.MultiHeadAttention(4, 2),
    )
    b = theirs(
        lambda self, x, m: self.attention(x, x, x, attn_mask=m)[0],
        attention=tnn.MultiheadAttention(4, 2, batch_first=True),
    )
    assert blamed(check(a, b, WORDS, np.eye(5, dtype=bool))) == expected


def test_a_recurrent_cell_is_compared_at_each_call():
    a = ours(lambda self, x: self.cell(x[:, 1], self.cell(x[:, 0])[1])[0], cell=pnn.LSTMCell(4, 3))
    b = theirs(lambda self, x: self.cell(x[:, 1], self.cell(x[:, 0]))[0], cell=tnn.LSTMCell(4, 3))
    findings = check(a, b, WORDS)
    assert findings.verdict == "match" and findings.notes == [] and "3 calls" in repr(findings)


def test_batch_norms_variance_is_the_frameworks_difference():
    findings = check(
        between(pnn.BatchNorm(4), pnn, pnn.Conv2D), between(tnn.BatchNorm2d(4), tnn, tnn.Conv2d), IMAGE
    )
    (found,) = findings.to_dict()["findings"]
    assert (found["layer"], found["origin"], found["differences"][0]["right"]) == ("1", "framework", "both")
    findings.assert_match(ignore_frameworks=True)
    with pytest.raises(AssertionError, match="biased variance"):
        findings.assert_match()


def test_an_operator_that_differs_is_handed_to_the_judge():
    labels = np.array([0, -100, 1])
    loss = (
        lambda y: pnn.CrossEntropyLoss()(y[:, 0], paddle.to_tensor(labels)) * 3,
        lambda y: TF.cross_entropy(y[:, 0], torch.tensor(labels)) * 3,
    )
    (found,) = check(pnn.Linear(4, 2), tnn.Linear(4, 2), WORDS, loss=loss)
    assert (found.case.api, found.origin) == ("paddle.nn.functional.cross_entropy", "framework")
    assert (found.layer, found.to_dict()["in_loss"], found.differences[0].right) == ("", True, "reference")
    assert found.rerun().verdict == "differs"


def test_a_layer_that_draws_numbers_is_not_called_a_match():
    a, b = blocks(lambda self, x: self.a(x) * paddle.rand([4]), lambda self, x: self.a(x) * torch.rand(4))
    findings = check(a, b, WORDS)
    assert (findings.verdict, len(findings), findings.not_compared[0].what) == ("random", 0, "0")


def test_shared_layers_in_place_activations_and_nested_results():
    Output = dataclasses.make_dataclass("Output", ["best", "scores"])

    def forward(self, batch):
        y = self.a(self.act(self.a(batch["x"])))
        return Output(y.argmax(-1), {"y": y})

    a, b = (
        ours(forward, a=pnn.Linear(4, 4), act=pnn.ReLU()),
        theirs(forward, a=tnn.Linear(4, 4), act=tnn.ReLU(True)),
    )
    assert check(a, b, {"x": torch.tensor(WORDS)}, loss=lambda out: out.scores["y"].sum()).verdict == "match"
    a.a.bias.stop_gradient = True
    assert blamed(check(a, b, {"x": paddle.to_tensor(WORDS)})) == ["a"]


def test_the_models_are_left_as_they_were():
    a, b = between(pnn.BatchNorm2D(4, 0.5), pnn, pnn.Conv2D), between(tnn.BatchNorm2d(4), tnn, tnn.Conv2d)
    optimizers = paddle.optimizer.Adam(parameters=a.parameters()), torch.optim.Adam(b.parameters())

    def state():
        values = [(id(x), x.numpy().tobytes()) for x in a.state_dict().values()]
        values += [x.numpy().tobytes() for x in b.state_dict().values()]
        values += [x.grad for x in (*a.parameters(), *b.parameters())]
        values += [sorted(vars(layer)) for layer in (*a.sublayers(), *b.modules())]
        return (
            values,
            torch.get_rng_state().tolist(),
            optimizers[0].state_dict(),
            len(optimizers[1].state),
            PF.dropout,
        )

    before = state()
    assert blamed(check(a, b, IMAGE, optimizers=optimizers, steps=2)) == ["1"]
    with pytest.raises(opdiff.OpdiffError, match="torch model raises in 0: RuntimeError"):
        check(a, b, IMAGE[:, :3])
    assert state() == before


def test_findings_can_be_shown_and_saved(tmp_path):
    findings = check(between(pnn.GELU(True), pnn, pnn.Conv2D), between(tnn.GELU(), tnn, tnn.Conv2d), IMAGE)
    data = json.loads(json.dumps(findings.to_dict(), allow_nan=False))
    assert (data["format"], data["verdict"], data["findings"][0]["layer"]) == (1, "differs", "1")
    assert findings.plot().get_suptitle() == "The difference arises in 1"
    assert "approximate" in findings.to_markdown("zh") and "here" not in findings.to_markdown("zh")
    assert "approximate" in findings._repr_html_() and "approximate" in findings[0].to_markdown()
    assert (
        findings[0].plot().axes
        and opdiff.load(findings[0].save(tmp_path / "a")).summary == findings[0].summary
    )
    with pytest.raises(opdiff.OpdiffError, match="only check_model"):
        findings[0].shrink()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "convert"}, '"copy" or "keep"'),
        ({"loss": (sum,)}, "pair of them"),
        ({"optimizers": (None, None)}, "port's optimizer"),
        ({"steps": 0}, "steps must"),
        ({"pairs": {"1": "00"}}, "torch model has no layer '00'; did you mean 0"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(opdiff.OpdiffError, match=message):
        check(*blocks(lambda self, x: x), WORDS, **options)


def test_what_is_no_model_is_refused():
    with pytest.raises(opdiff.OpdiffError, match=r"torch.nn.Module, not a str"):
        check(pnn.ReLU(), "original.trace", WORDS)


def test_layers_that_a_checkpoint_runs_again_are_compared_once():
    def forward(self, x):
        return torch.utils.checkpoint.checkpoint(self.a, x, use_reentrant=False)

    a, b = ours(lambda self, x: self.a(x), a=pnn.GELU(True)), theirs(forward, a=tnn.GELU())
    findings = check(a, b, WORDS, loss=lambda out: out.sum())
    assert blamed(findings) == ["a"] and not findings.not_compared
