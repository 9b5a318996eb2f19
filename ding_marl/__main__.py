from ding_marl.entry.cli import main

main()
