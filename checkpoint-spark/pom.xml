<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>dev.cairn</groupId>
    <artifactId>cairn-parent</artifactId>
    <version>0.3.0</version>
  </parent>

  <artifactId>checkpoint-spark</artifactId>
  <description>Runs a function as the ranks of a Spark barrier stage, each with an open run.</description>

  <properties>
    <module.name>dev.cairn.spark</module.name>
  </properties>

  <dependencies>
    <dependency>
      <groupId>dev.cairn</groupId>
      <artifactId>checkpoint-hadoop</artifactId>
    </dependency>
    <dependency>
      <groupId>org.apache.spark</groupId>
      <artifactId>spark-core_2.13</artifactId>
      <scope>provided</scope>
    </dependency>
    <dependency>
      <groupId>dev.cairn</groupId>
      <artifactId>checkpoint-sharedfs</artifactId>
      <scope>test</scope>
    </dependency>
  </dependencies>
</project>
