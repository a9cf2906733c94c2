defaults: [multvae]
