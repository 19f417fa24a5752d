from handrail_server.dashboard.cli.main import main

main()
