from opdiff.show.progress import until_interrupted


def test_an_interrupt_ends_the_block_with_one_line_and_keeps_what_was_found(capsys):
    found = []
    with until_interrupted() as ending:
        found.append("first")
        raise KeyboardInterrupt
    assert ending.interrupted and found == ["first"]
    assert capsys.readouterr() == ("", "Interrupted; this is what was found so far.\n")


def test_work_that_is_not_interrupted_says_nothing(capsys):
    with until_interrupted() as ending:
        pass
    assert not ending.interrupted and capsys.readouterr() == ("", "")
