"""The demo tenant that `handrail serve --demo` adds: a shop for office furniture. Start reading at `tenant`.

Its model is scripted. Everything else about its runs is real.
"""
