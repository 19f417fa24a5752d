import signal

# Ctrl-C reaches the whole process group, but only the node decides when its worker stops. Ignore the signal before the
# slow imports begin.
signal.signal(signal.SIGINT, signal.SIG_IGN)

from handrail_server.workers.hosted.main import main  # noqa: E402

main()
