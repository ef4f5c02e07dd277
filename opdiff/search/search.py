from opdiff.search.accuracy.accuracy import AccuracyMap, accuracy_map
from opdiff.search.history import History, history
from opdiff.search.probe.probe import Probe, probe

__all__ = ["AccuracyMap", "History", "Probe", "accuracy_map", "history", "probe"]
