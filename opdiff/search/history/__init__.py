"""One call on several builds."""
