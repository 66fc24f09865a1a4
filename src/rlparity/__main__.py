from rlparity.cli import main

raise SystemExit(main())
