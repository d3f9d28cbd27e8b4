from zluda_trace.tui.cli.main import main

main()
