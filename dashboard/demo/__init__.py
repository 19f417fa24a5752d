"""What `--demo` adds. Its model is scripted, and everything else about its runs is real."""
