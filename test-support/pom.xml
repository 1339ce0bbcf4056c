<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>dev.cairn</groupId>
    <artifactId>cairn-parent</artifactId>
    <version>0.1.0</version>
  </parent>

  <artifactId>test-support</artifactId>
  <description>Processes and servers for Cairn's own tests. Not published.</description>

  <properties>
    <module.name>dev.cairn.support</module.name>
  </properties>

  <dependencies>
  </dependencies>
</project>
