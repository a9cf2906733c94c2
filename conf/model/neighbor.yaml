defaults: [sage]
