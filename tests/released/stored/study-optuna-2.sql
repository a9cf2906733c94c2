BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('v2.6.0.a');
CREATE TABLE studies (
	study_id INTEGER NOT NULL, 
	study_name VARCHAR(512) NOT NULL, 
	PRIMARY KEY (study_id)
);
INSERT INTO "studies" VALUES(1,'mine');
CREATE TABLE study_directions (
	study_direction_id INTEGER NOT NULL, 
	direction VARCHAR(8) NOT NULL, 
	study_id INTEGER NOT NULL, 
	objective INTEGER NOT NULL, 
	PRIMARY KEY (study_direction_id), 
	UNIQUE (study_id, objective), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
INSERT INTO "study_directions" VALUES(1,'MAXIMIZE',1,0);
CREATE TABLE study_system_attributes (
	study_system_attribute_id INTEGER NOT NULL, 
	study_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (study_system_attribute_id), 
	UNIQUE (study_id, "key"), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
CREATE TABLE study_user_attributes (
	study_user_attribute_id INTEGER NOT NULL, 
	study_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (study_user_attribute_id), 
	UNIQUE (study_id, "key"), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
CREATE TABLE trial_heartbeats (
	trial_heartbeat_id INTEGER NOT NULL, 
	trial_id INTEGER NOT NULL, 
	heartbeat DATETIME NOT NULL, 
	PRIMARY KEY (trial_heartbeat_id), 
	UNIQUE (trial_id), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
CREATE TABLE trial_intermediate_values (
	trial_intermediate_value_id INTEGER NOT NULL, 
	trial_id INTEGER NOT NULL, 
	step INTEGER NOT NULL, 
	intermediate_value FLOAT NOT NULL, 
	PRIMARY KEY (trial_intermediate_value_id), 
	UNIQUE (trial_id, step), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
CREATE TABLE trial_params (
	param_id INTEGER NOT NULL, 
	trial_id INTEGER, 
	param_name VARCHAR(512), 
	param_value FLOAT, 
	distribution_json TEXT, 
	PRIMARY KEY (param_id), 
	UNIQUE (trial_id, param_name), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_params" VALUES(1,1,'model.lr',6.26032690749973169674e-03,'{"name": "LogUniformDistribution", "attributes": {"low": 0.0005, "high": 0.05}}');
INSERT INTO "trial_params" VALUES(2,1,'model.hidden',0.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [32, 64, 128, 256]}}');
INSERT INTO "trial_params" VALUES(3,1,'datamodule.batch_size',2.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [64, 128, 256]}}');
INSERT INTO "trial_params" VALUES(4,2,'model.lr',4.22956326402468898995e-02,'{"name": "LogUniformDistribution", "attributes": {"low": 0.0005, "high": 0.05}}');
INSERT INTO "trial_params" VALUES(5,2,'model.hidden',1.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [32, 64, 128, 256]}}');
INSERT INTO "trial_params" VALUES(6,2,'datamodule.batch_size',0.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [64, 128, 256]}}');
INSERT INTO "trial_params" VALUES(7,3,'model.lr',5.48790770969007882414e-04,'{"name": "LogUniformDistribution", "attributes": {"low": 0.0005, "high": 0.05}}');
INSERT INTO "trial_params" VALUES(8,3,'model.hidden',3.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [32, 64, 128, 256]}}');
INSERT INTO "trial_params" VALUES(9,3,'datamodule.batch_size',0.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [64, 128, 256]}}');
CREATE TABLE trial_system_attributes (
	trial_system_attribute_id INTEGER NOT NULL, 
	trial_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (trial_system_attribute_id), 
	UNIQUE (trial_id, "key"), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
CREATE TABLE trial_user_attributes (
	trial_user_attribute_id INTEGER NOT NULL, 
	trial_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (trial_user_attribute_id), 
	UNIQUE (trial_id, "key"), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_user_attributes" VALUES(1,1,'search','"itemset"');
INSERT INTO "trial_user_attributes" VALUES(2,1,'++trainer.max_epochs','"1"');
INSERT INTO "trial_user_attributes" VALUES(3,1,'plots','"False"');
INSERT INTO "trial_user_attributes" VALUES(4,2,'search','"itemset"');
INSERT INTO "trial_user_attributes" VALUES(5,2,'++trainer.max_epochs','"1"');
INSERT INTO "trial_user_attributes" VALUES(6,2,'plots','"False"');
INSERT INTO "trial_user_attributes" VALUES(7,3,'search','"itemset"');
INSERT INTO "trial_user_attributes" VALUES(8,3,'++trainer.max_epochs','"1"');
INSERT INTO "trial_user_attributes" VALUES(9,3,'plots','"False"');
CREATE TABLE trial_values (
	trial_value_id INTEGER NOT NULL, 
	trial_id INTEGER NOT NULL, 
	objective INTEGER NOT NULL, 
	value FLOAT NOT NULL, 
	PRIMARY KEY (trial_value_id), 
	UNIQUE (trial_id, objective), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_values" VALUES(1,1,0,0.70333331823349);
INSERT INTO "trial_values" VALUES(2,2,0,8.89999985694885253906e-01);
INSERT INTO "trial_values" VALUES(3,3,0,7.79999971389770507812e-01);
CREATE TABLE trials (
	trial_id INTEGER NOT NULL, 
	number INTEGER, 
	study_id INTEGER, 
	state VARCHAR(8) NOT NULL, 
	datetime_start DATETIME, 
	datetime_complete DATETIME, 
	PRIMARY KEY (trial_id), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
INSERT INTO "trials" VALUES(1,0,1,'COMPLETE','2027-01-01 08:32:53.642544','2027-01-01 08:32:56.150794');
INSERT INTO "trials" VALUES(2,1,1,'COMPLETE','2027-01-01 08:32:53.647603','2027-01-01 08:32:56.157997');
INSERT INTO "trials" VALUES(3,2,1,'COMPLETE','2027-01-01 08:32:53.651175','2027-01-01 08:32:56.161434');
CREATE TABLE version_info (
	version_info_id INTEGER NOT NULL, 
	schema_version INTEGER, 
	library_version VARCHAR(256), 
	PRIMARY KEY (version_info_id), 
	CHECK (version_info_id=1)
);
INSERT INTO "version_info" VALUES(1,12,'2.10.1');
CREATE UNIQUE INDEX ix_studies_study_name ON studies (study_name);
COMMIT;
