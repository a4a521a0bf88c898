import static java.util.concurrent.TimeUnit.MILLISECONDS;

import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import com.google.gson.JsonObject;
import java.io.BufferedReader;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.stream.IntStream;
import org.redisson.Redisson;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;
import org.redisson.client.RedisException;
import org.redisson.config.Config;
import org.redisson.config.ConstantDelay;
import org.redisson.config.ReadMode;
import org.redisson.config.ShardedSubscriptionMode;

/** Drives real Redisson, by the part of the protocol in tests/workers/README.md that it can speak. */
public final class Worker {
  /** Redisson's locks belong to a thread, so each hold keeps the one that took it. */
  private record Hold(RLock lock, ExecutorService thread) {}

  private static final Gson JSON = new GsonBuilder().serializeNulls().create();
  private static final Map<Long, RedissonClient> clients = new ConcurrentHashMap<>();
  private static final Map<Long, Hold> holds = new ConcurrentHashMap<>();
  private static final Set<Long> cancelled = ConcurrentHashMap.newKeySet();

  public static void main(String[] args) throws IOException {
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line; (line = input.readLine()) != null; ) {
      JsonObject request = JSON.fromJson(line, JsonObject.class);
      if (request.has("call")) {
        cancelled.add(request.get("call").getAsLong());
        continue;
      }
      if (!request.has("id")) {
        continue;
      }
      boolean isOfHold = request.has("hold") && !request.has("journal");
      ExecutorService thread =
          isOfHold ? holdOf(request).thread() : Executors.newSingleThreadExecutor();
      thread.execute(() -> answer(request, thread));
    }
    System.exit(0);
  }

  private static void answer(JsonObject request, ExecutorService thread) {
    Map<String, Object> outcome = new HashMap<>(Map.of("id", request.get("id")));
    try {
      outcome.put("ok", perform(request, thread));
    } catch (Exception error) {
      String code = error instanceof IllegalMonitorStateException ? "LOCK_LOST" : "UNEXPECTED";
      outcome.put("error", Map.of("code", code, "message", error.toString()));
    }
    System.out.println(JSON.toJson(outcome));
  }

  private static Object perform(JsonObject request, ExecutorService thread) throws Exception {
    long id = request.get("id").getAsLong();
    switch (request.get("op").getAsString()) {
      case "hello" -> {}
      case "reset" -> {
        clients.values().forEach(client -> client.shutdown(0, 0, MILLISECONDS));
        clients.clear();
      }
      case "connect" -> clients.put(id, Redisson.create(configOf(request)));
      case "acquire" -> {
        RLock lock = lockOf(request);
        JsonObject options = request.getAsJsonObject("lock").getAsJsonObject("options");
        lock.lock(options.has("lease") ? millis(options, "lease") : -1, MILLISECONDS);
        return keep(id, new Hold(lock, thread));
      }
      case "try_acquire" -> {
        RLock lock = lockOf(request);
        return lock.tryLock() ? keep(id, new Hold(lock, thread)) : null;
      }
      case "reenter" -> {
        holdOf(request).lock().lock();
        return keep(id, holdOf(request));
      }
      case "release" -> holdOf(request).lock().unlock();
      case "held" -> {
        return holdOf(request).lock().isHeldByCurrentThread();
      }
      case "status" -> {
        RLock lock = lockOf(request);
        return Map.of("locked", lock.isLocked(), "time_left", lock.remainTimeToLive() / 1000.0);
      }
      case "force_release" -> {
        return lockOf(request).forceUnlock();
      }
      case "churn" -> churn(request);
      default -> throw new IllegalArgumentException(request.toString());
    }
    return null;
  }

  private static Config configOf(JsonObject request) {
    JsonObject options = request.getAsJsonObject("options");
    String[] addresses = JSON.fromJson(options.get("addresses"), String[].class);
    Config config = new Config().setThreads(2).setNettyThreads(2);
    if (options.has("watchdog_timeout")) {
      config.setLockWatchdogTimeout(millis(options, "watchdog_timeout"));
    }
    String topology = options.get("topology").getAsString();
    if (topology.equals("single")) {
      config.useSingleServer().setAddress(addresses[0]).setConnectionMinimumIdleSize(2);
      return config;
    }
    var servers =
        topology.equals("sentinel")
            ? config
                .useSentinelServers()
                .setMasterName(options.get("master_name").getAsString())
                .addSentinelAddress(addresses)
                .setScanInterval(200)
            : config
                .useClusterServers()
                .addNodeAddress(addresses)
                .setScanInterval(200)
                .setShardedSubscriptionMode(
                    options.has("unsharded") ? ShardedSubscriptionMode.OFF : ShardedSubscriptionMode.AUTO);
    // With its default pace Redisson itself takes several seconds to notice a failover.
    config.setSlavesSyncTimeout(200);
    servers.setRetryDelay(new ConstantDelay(Duration.ofMillis(100)));
    servers.setReadMode(ReadMode.MASTER).setMasterConnectionMinimumIdleSize(2);
    return config;
  }

  private static RLock lockOf(JsonObject request) {
    JsonObject spec = request.getAsJsonObject("lock");
    RedissonClient client = clients.get(spec.get("client").getAsLong());
    String name = spec.get("name").getAsString();
    return switch (spec.get("kind").getAsString()) {
      case "read" -> client.getReadWriteLock(name).readLock();
      case "write" -> client.getReadWriteLock(name).writeLock();
      default -> client.getLock(name);
    };
  }

  private static Hold holdOf(JsonObject request) {
    return holds.get(request.get("hold").getAsLong());
  }

  private static Object keep(long id, Hold hold) {
    holds.put(id, hold);
    return Map.of("name", hold.lock().getName(), "token", 0, "tokens", Collections.emptyMap(), "attempt", 0);
  }

  private static long millis(JsonObject fields, String name) {
    return Math.round(fields.get(name).getAsDouble() * 1000);
  }

  private static void churn(JsonObject request) throws InterruptedException {
    List<Thread> tasks =
        IntStream.range(0, request.get("tasks").getAsInt())
            .mapToObj(task -> new Thread(() -> takeTurns(request, task)))
            .toList();
    tasks.forEach(Thread::start);
    for (Thread task : tasks) {
      task.join();
    }
  }

  private static void takeTurns(JsonObject request, int number) {
    long id = request.get("id").getAsLong();
    String who = ProcessHandle.current().pid() + " " + (id * 1000 + number) + " " + request.get("label").getAsString();
    RLock lock = lockOf(request);
    try (var journal = new FileOutputStream(request.get("journal").getAsString(), true)) {
      while (!cancelled.contains(id)) {
        try {
          if (lock.tryLock(500, MILLISECONDS)) {
            record(journal, "enter " + who + " 0");
            Thread.sleep(millis(request, "hold"));
            record(journal, "leave " + who + " 0");
            // Redisson counts an acquire that it sent again as a second hold.
            do {
              lock.unlock();
            } while (lock.isHeldByCurrentThread());
          }
        } catch (RedisException | IllegalMonitorStateException error) {
          record(journal, "error " + who + " " + error.getClass().getSimpleName());
          Thread.sleep(50);
        }
        Thread.sleep(millis(request, "pause"));
      }
    } catch (IOException | InterruptedException error) {
      throw new IllegalStateException(error);
    }
  }

  private static void record(FileOutputStream journal, String line) throws IOException {
    journal.write((line + " " + System.currentTimeMillis() / 1000.0 + "\n").getBytes(StandardCharsets.UTF_8));
  }
}
