<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <!-- It has no parent, so that importing it brings no third-party versions along. -->
  <groupId>dev.cairn</groupId>
  <artifactId>checkpoint-bom</artifactId>
  <version>0.3.0</version>
  <packaging>pom</packaging>
  <description>The versions of Cairn's own modules.</description>

  <dependencyManagement>
    <dependencies>
      <dependency>
        <groupId>dev.cairn</groupId>
        <artifactId>checkpoint-core</artifactId>
        <version>${project.version}</version>
      </dependency>
      <dependency>
        <groupId>dev.cairn</groupId>
        <artifactId>checkpoint-sharedfs</artifactId>
        <version>${project.version}</version>
      </dependency>
      <dependency>
        <groupId>dev.cairn</groupId>
        <artifactId>checkpoint-s3</artifactId>
        <version>${project.version}</version>
      </dependency>
      <dependency>
        <groupId>dev.cairn</groupId>
        <artifactId>checkpoint-gcs</artifactId>
        <version>${project.version}</version>
      </dependency>
      <dependency>
        <groupId>dev.cairn</groupId>
        <artifactId>checkpoint-azure</artifactId>
        <version>${project.version}</version>
      </dependency>
      <dependency>
        <groupId>dev.cairn</groupId>
        <artifactId>checkpoint-hadoop</artifactId>
        <version>${project.version}</version>
      </dependency>
      <dependency>
        <groupId>dev.cairn</groupId>
        <artifactId>checkpoint-spark</artifactId>
        <version>${project.version}</version>
      </dependency>
      <dependency>
        <groupId>dev.cairn</groupId>
        <artifactId>checkpoint-tensors</artifactId>
        <version>${project.version}</version>
      </dependency>
      <dependency>
        <groupId>dev.cairn</groupId>
        <artifactId>checkpoint-djl</artifactId>
        <version>${project.version}</version>
      </dependency>
      <dependency>
        <groupId>dev.cairn</groupId>
        <artifactId>checkpoint-config</artifactId>
        <version>${project.version}</version>
      </dependency>
      <dependency>
        <groupId>dev.cairn</groupId>
        <artifactId>checkpoint-testkit</artifactId>
        <version>${project.version}</version>
      </dependency>
      <dependency>
        <groupId>dev.cairn</groupId>
        <artifactId>checkpoint-cli</artifactId>
        <version>${project.version}</version>
      </dependency>
    </dependencies>
  </dependencyManagement>

  <build>
    <plugins>
      <!-- Only so that "mvn spotless:apply" at the root finds the plugin in every module. -->
      <plugin>
        <groupId>com.diffplug.spotless</groupId>
        <artifactId>spotless-maven-plugin</artifactId>
        <version>3.5.1</version>
      </plugin>
    </plugins>
  </build>
</project>
