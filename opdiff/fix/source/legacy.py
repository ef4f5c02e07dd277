from opdiff.fix.reproduce.op_test import legacy_operator

__all__ = ["legacy_operator"]
