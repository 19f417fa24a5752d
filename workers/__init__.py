"""The node's side of workers: their socket, the dispatcher, and the hosted worker."""
