from haoline_tui.cli import main

main()
