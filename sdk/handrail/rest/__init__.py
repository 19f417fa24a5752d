"""All that the two clients know about REST, without any I/O, so that each has only to send and to sleep."""
