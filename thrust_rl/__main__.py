from thrust_rl.cli import main

main()
