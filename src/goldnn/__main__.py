from goldnn.cli import main

raise SystemExit(main())
