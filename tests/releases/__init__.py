"""What each release stored and offered, frozen in a folder, and the tests that later versions still honour it."""
