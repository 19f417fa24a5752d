"""AG-UI, for web front ends. A thread is one of an end user's conversations, and shows only what a token may see."""
