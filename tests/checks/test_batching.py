from dataclasses import replace

from opdiff.checks.examine import examine, examine_all
from opdiff.checks.settings import Settings

LINES = [
    'paddle.tanh(Tensor([8, 40],"float32"), )',
    'paddle.reciprocal(Tensor([2],"float32",values=[1e-20,0.5]), ) upstream=[1e-05,1]',
    "paddle.zeros(list[3000,1000,], )",  # too large to travel in a batch
    'paddle.reshape(Tensor([2],"float32"), list[3,], )',
    "paddle.nothing(1)",
    "paddle.add(",
]


def test_a_batch_gives_the_records_of_single_checks():
    settings = replace(Settings.of(), confirm=False)
    singly = [examine(line, settings).to_dict() for line in LINES]
    order = [*range(6), *[0, 3, 4, 5] * 7, 1]  # more than one batch
    assert [x.to_dict() for x in examine_all([LINES[i] for i in order], settings)] == [
        singly[i] for i in order
    ]
    assert [row["verdict"] for row in singly] == [
        "match",
        "differs",
        "match",
        "rejected",
        "no-twin",
        "invalid",
    ]
