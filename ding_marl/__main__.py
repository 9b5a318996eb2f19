from ding_marl.cli import main

main()
