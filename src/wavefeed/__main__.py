from wavefeed.cli import main

main()
