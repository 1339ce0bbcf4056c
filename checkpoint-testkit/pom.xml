<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>dev.cairn</groupId>
    <artifactId>cairn-parent</artifactId>
    <version>0.3.0</version>
  </parent>

  <artifactId>checkpoint-testkit</artifactId>
  <description>The backend contract, an in-memory backend and fault injection.</description>

  <properties>
    <module.name>dev.cairn.testkit</module.name>
  </properties>

  <dependencies>
    <dependency>
      <groupId>dev.cairn</groupId>
      <artifactId>checkpoint-core</artifactId>
    </dependency>
    <dependency>
      <groupId>org.junit.jupiter</groupId>
      <artifactId>junit-jupiter-api</artifactId>
      <!-- The user's JUnit must win: its jars work together only at one version. -->
      <scope>provided</scope>
    </dependency>
  </dependencies>
</project>
