from fusionlab.cli import main

main()
