from opdiff.fix.pull_request import changed_side, what_was_checked

__all__ = ["changed_side", "what_was_checked"]
