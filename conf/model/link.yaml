defaults: [complex]
