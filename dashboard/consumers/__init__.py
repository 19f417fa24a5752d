"""The Channels consumers of the pages' socket and of the client socket.

The worker socket's consumer is in workers/gateway, and so is the base class of all three, because `workers` may not
import from here.
"""
