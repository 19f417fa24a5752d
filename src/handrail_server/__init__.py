"""The Handrail server.

Its code is in the repository's top-level folders. The wheel carries them inside this package, so that names as plain as
`agents` stay free for other libraries. In a checkout, the links beside this file give them the same import paths.
"""
