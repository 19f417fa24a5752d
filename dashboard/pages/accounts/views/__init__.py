"""The views of accounts. Most are plain Django views, because they are outside any tenant."""
