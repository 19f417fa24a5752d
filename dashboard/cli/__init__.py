"""The `handrail` command. `main` registers the commands, which are in `commands/`.

A command imports the server's modules inside its function, after `startup.start()`. Models can't be imported before
Django is set up, and `--help` stays fast this way.
"""
