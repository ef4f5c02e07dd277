"""The colours of pages and plots. They are Okabe and Ito's, which colour-blind readers can tell apart."""

SUBJECT, REFERENCE = "#0072B2", "#E69F00"
DIFFERS, AGREES, MUTED, INK = "#B8430A", "#00795A", "#6E7781", "#1F2328"


def verdict_colour(verdict: str) -> str:
    if verdict in ("differs", "crash", "timeout", "non-finite"):
        return DIFFERS
    return AGREES if verdict in ("match", "random") else MUTED
