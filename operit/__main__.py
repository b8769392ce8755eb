from operit.cli import main

main()
