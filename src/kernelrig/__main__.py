from kernelrig.cli import main

main()
