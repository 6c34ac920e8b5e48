from tanada.cli.main import main

main()
