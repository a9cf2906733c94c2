defaults: [neumf]
