from grpo_trace.cli.main import main

main()
