import signal

# Ctrl-C reaches the whole process group. The node decides when its worker stops, also while that is still importing.
signal.signal(signal.SIGINT, signal.SIG_IGN)

from handrail_server.workers.hosted.main import main  # noqa: E402

main()
