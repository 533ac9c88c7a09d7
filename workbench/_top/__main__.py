from meshwb.workbench.cli import main

main()
